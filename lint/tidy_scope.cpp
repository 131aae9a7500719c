// A clang plugin that keeps clang-tidy's checks out of system headers, and out of precompiled ones.
// clang-tidy 19 walks all headers in every file, which is most of its time. It then discards what
// it found in the system's, and scripts/lint has ours checked through a file that parses them.
// The compiler's warnings and the static analyser do not use this scope.
#include <clang/AST/ASTConsumer.h>
#include <clang/AST/ASTContext.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/Basic/SourceManager.h>
#include <clang/Frontend/FrontendPluginRegistry.h>

namespace {

using namespace clang;

bool is_system(const Decl* declaration) {
  // What a system macro such as TEST declares counts as written where the macro is used.
  return declaration->getASTContext().getSourceManager().isInSystemHeader(
      declaration->getLocation());
}

void add_plain_classes(Decl* declaration, std::vector<Decl*>& classes) {
  if (declaration->getKind() == Decl::CXXRecord) {
    if (declaration->getLexicalDeclContext()->isFileContext()) classes.push_back(declaration);
  } else if (isa<NamespaceDecl, LinkageSpecDecl>(declaration)) {
    for (Decl* inner : cast<DeclContext>(declaration)->decls()) add_plain_classes(inner, classes);
  }
}

bool has_unused_forward_declaration(const std::vector<Decl*>& declarations) {
  std::vector<Decl*> classes;
  for (Decl* declaration : declarations) add_plain_classes(declaration, classes);
  return llvm::any_of(classes, [](const Decl* each) {
    return !cast<CXXRecordDecl>(each)->hasDefinition() && !each->isReferenced();
  });
}

class Narrower : public ASTConsumer {
  // An instance is otherwise reached through its template, which is not walked if precompiled.
  void add_if_instance_of_ours(Decl* instance, const Decl* pattern) {
    if (pattern && pattern->isFromASTFile() && !is_system(pattern)) instances_.push_back(instance);
  }

  bool HandleTopLevelDecl(DeclGroupRef group) override {
    for (Decl* declaration : group) {
      auto* function = dyn_cast<FunctionDecl>(declaration);
      if (function && function->isTemplateInstantiation()) {
        add_if_instance_of_ours(function, function->getTemplateInstantiationPattern());
      }
    }
    return true;
  }

  void HandleTagDeclDefinition(TagDecl* tag) override {
    if (auto* record = dyn_cast<CXXRecordDecl>(tag)) {
      add_if_instance_of_ours(record, record->getTemplateInstantiationPattern());
    }
  }

  void HandleTranslationUnit(ASTContext& context) override {
    const TranslationUnitDecl* unit = context.getTranslationUnitDecl();
    const auto is_parsed_and_ours = [](Decl* d) { return !d->isFromASTFile() && !is_system(d); };
    std::vector<Decl*> scope;
    llvm::copy_if(unit->noload_decls(), std::back_inserter(scope), is_parsed_and_ours);
    // bugprone-forward-declaration-namespace compares such a declaration with all other classes.
    if (has_unused_forward_declaration(scope)) {
      for (Decl* declaration : unit->decls()) {
        if (!is_parsed_and_ours(declaration)) add_plain_classes(declaration, scope);
      }
    }
    llvm::append_range(scope, instances_);
    context.setTraversalScope(scope);
  }

  std::vector<Decl*> instances_;
};

class Plugin : public PluginASTAction {
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance&, StringRef) override {
    return std::make_unique<Narrower>();
  }
  bool ParseArgs(const CompilerInstance&, const std::vector<std::string>&) override { return true; }
  ActionType getActionType() override { return AddBeforeMainAction; }
};

const FrontendPluginRegistry::Add<Plugin> registration("tidy-scope", "skips others' headers");

}  // namespace
